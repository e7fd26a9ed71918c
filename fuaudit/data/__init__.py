"""Readers, encodings, partitions, deletion requests and the bundled samples."""
