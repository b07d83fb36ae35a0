import pytest
from homes import EVERY_HOME, HOMES
from pretend_gpu import card


@pytest.fixture(params=EVERY_HOME)
def home(request):
    return HOMES[request.param]()


@pytest.fixture(autouse=True)
def fresh_card():
    card.reset()
