"""Programs that run on several devices, and the collectives by which those talk."""
