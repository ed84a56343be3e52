"""MIML-FCN+ (Yang, Zhou, Cai and Ong)."""
