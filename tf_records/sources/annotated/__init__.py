"""Photos with boxes: VOC, COCO, TensorFlow Datasets and tables of regions."""
