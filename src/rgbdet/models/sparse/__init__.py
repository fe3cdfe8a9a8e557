"""FCAF3D's parts: a sparse ResNet, its neck, and the anchor-free head."""
