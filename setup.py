from pathlib import Path

from setuptools import find_packages, setup

LIBRARIES = ["nested_mil_tf", "nested_mil_tf.*", "tf_records", "tf_records.*"]
SERVE = ["fastapi", "prometheus-client", "python-multipart", "starlette>=1.11", "uvicorn"]
TOOLS = [
    "axe-playwright-python",
    "build",
    "httpx",
    "hypothesis",
    "ipykernel",
    "mypy",
    "nbclient",
    "playwright",
    "polars",
    "pytest",
    "pytest-xdist",
    "ruff",
]

setup(
    name="nested-mil",
    version="0.4.0",
    description="Classify groups of photos with missing views: nested MIL and MIML-FCN+.",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    # `launch` is ROS 2's import name, so that folder is installed under another.
    packages=[*find_packages(include=LIBRARIES), "nested_mil_launch"],
    package_dir={"nested_mil_launch": "launch"},
    package_data={"": ["py.typed", "*.html", "tasks/*.html", "*.css", "*.js"]},
    entry_points={"console_scripts": ["nested-mil = nested_mil_launch.main:main"]},
    install_requires=[
        "absl-py",
        "ai-edge-litert",
        "chardet>=7.8",
        "filelock>=4.7",  # it checks that a lock file was not removed meanwhile
        "google-crc32c",
        "huggingface_hub>=2.8",  # keras-hub needs it and does not say so
        "importlib_resources",  # tensorflow-datasets needs it and does not say so
        "jinja2",
        "joblib>=1.5",
        "keras>=3.15.1,<3.16",  # keras-hub 0.32 does not import with Keras 3.16
        "keras-hub>=0.32,<0.33",
        "lightgbm",
        "matplotlib",
        "msgspec",
        "narwhals",
        "numpy>=2.2",
        "opencv-python-headless",
        "openpyxl>=3.1,<3.2",
        "pandas",
        "pillow>=12",  # wheels before 11.3 read no AVIF
        "pillow-heif>=1.8",  # its wheels bundle libheif, which is unsafe before 1.23.4
        "protobuf",
        "pyarrow",
        "regex",
        "safetensors",
        "scikit-learn",
        "scipy",
        "sentencepiece",
        "tensorboard",
        "tensorflow>=2.22,<2.23",
        "tensorflow-datasets",
        "threadpoolctl",
        "tqdm",
        "trimesh",
    ],
    extras_require={
        "beam": ["apache-beam"],
        "benchmarks": [*SERVE, "aiohttp", "httpx", "psutil", "torch", "torchmil"],
        "dev": [*SERVE, *TOOLS, "aiohttp", "apache-beam", "gensim"],
        "gs": ["gcsfs"],
        "http": ["aiohttp>=3.13.3", "fsspec"],  # before that, aiohttp unpacks without limit
        "s3": ["s3fs>=2026.9"],
        "serve": SERVE,
        "slow-tests": ["gcsfs", "pyspark", "s3fs"],
        "word2vec": ["gensim"],
    },
)
