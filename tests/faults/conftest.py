from rig.fixtures import bench, cluster

__all__ = ["bench", "cluster"]
