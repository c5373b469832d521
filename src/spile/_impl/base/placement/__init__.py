"""Where arrays lie: devices, meshes and shardings."""
