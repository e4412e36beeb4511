"""The words of the design as frozen typed records, and the run file."""
