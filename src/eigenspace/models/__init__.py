"""Frozen results: encoding, decoding, statistics and the model file."""
