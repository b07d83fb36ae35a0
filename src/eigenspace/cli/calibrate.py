"""`eigenspace calibrate`."""

from typing import Annotated

from typer import Option

from eigenspace.cli import options
from eigenspace.cli.console import note
from eigenspace.cli.reading import open_data_for, with_reading_options
from eigenspace.sources.read_options import ReadOptions


@with_reading_options
def calibrate(
    model_file: options.LockedModel,
    data: options.Data,
    reading: ReadOptions,
    level: Annotated[float, Option(metavar="P", help=options.LEVEL)] = 0.99,
    by: options.By = None,
) -> None:
    """Set a model's control limits by normal rows, and save them in it."""
    from eigenspace.analysis.calibration import Calibration
    from eigenspace.analysis.limits import checked_level
    from eigenspace.cli.grouped import Grouped, locked
    from eigenspace.cli.model_file import is_grouped, monitored, open_model
    from eigenspace.grouped.judging import calibrate as calibrate_groups
    from eigenspace.models.file import open_archive, with_provenance, write_archive

    level = checked_level(level)
    with locked(model_file):
        if is_grouped(model_file, by):
            grouped = Grouped.open(model_file, by)
            rows = grouped.keying._replace(time=None).rows(grouped.rows(data, reading))
            n_keys = calibrate_groups(grouped.groups, rows, level)
            grouped.save(model_file)
            note(f"Calibrated {n_keys:,} of {len(grouped.groups.keys):,} keys at {level * 100:g}%.")
            return
        model = monitored(saved := open_model(model_file), model_file)
        (normal := open_data_for(saved.for_monitoring(lenient=False), data, reading)).check()
        limits = Calibration.of(model, normal).limits(level)
        with open_archive(model_file) as archive:
            provenance = saved.provenance._replace(limits=(model.n_components, *limits))
        write_archive(model_file, with_provenance(archive, provenance))
    note(limits.described)
