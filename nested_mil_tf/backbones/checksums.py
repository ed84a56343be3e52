"""The SHA-256 of each file that is read from a default download, by its pinned revision."""

import hashlib
from functools import cache
from pathlib import Path

CHECKSUMS = {
    # timm/resnet18.a1_in1k
    "491b427b45c94c7fb0e78b5474cc919aff584bbf": {
        "config.json": "a15887d36094642dbffa237f2c7b66101d7f8ab704c45981b9fafb107cd99d28",
        "model.safetensors": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    },
    # timm/resnet50.a1_in1k
    "767268603ca0cb0bfe326fa87277f19c419566ef": {
        "config.json": "ff00d936f02c3b5f9f80a169d651ed28f9b6dc9cb1fd0464f92da4761caaac50",
        "model.safetensors": "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    },
    # timm/vgg16.tv_in1k
    "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f": {
        "model.safetensors": "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    },
    # facebook/dinov2-small
    "ed25f3a31f01632728cabb09d1542f84ab7b0056": {
        "model.safetensors": "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    },
    # facebook/dinov2-base
    "f9e44c814b77203eaa57a6bdbbd535f21ede1415": {
        "model.safetensors": "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    },
    # google/siglip2-base-patch16-224
    "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2": {
        "model.safetensors": "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
        "tokenizer.model": "61a7b147390c64585d6c3543dd6fc636906c9af3865a5548f27f31aee1d4c8e2",
    },
    # sentence-transformers/all-MiniLM-L6-v2
    "1110a243fdf4706b3f48f1d95db1a4f5529b4d41": {
        "1_Pooling/config.json": "4be450dde3b0273bb9787637cfbd28fe04a7ba6ab9d36ac48e92b11e350ffc23",
        "config.json": "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41",
        "model.safetensors": "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
        "modules.json": "84e40c8e006c9b1d6c122e02cba9b02458120b5fb0c87b746c41e0207cf642cf",
        "vocab.txt": "07eced375cec144d27c900241f3e339478dec958f92fddbc551f295c992038a3",
    },
    # sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42": {
        "config.json": "6300193cb75e01cf80c96decef7187dfb33094d97cc1490b7ead6ff134476e4e",
        "model.safetensors": "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
        "sentencepiece.bpe.model": (
            "cfc8146abe2a0488e9e2a0c56de7952f7c11ab059eca145a0a727afce0db2865"
        ),
    },
}


def wrong_files(folder: str, revision: str) -> list[str]:
    """Returns the names of `revision`'s files that `folder` lacks, or has with other bytes."""
    checksums = CHECKSUMS[revision]
    return [name for name in checksums if _checksum(Path(folder, name)) != checksums[name]]


def _checksum(path: Path) -> str | None:
    """Returns a file's SHA-256, or None if there is no such file."""
    if not path.exists():
        return None
    status = path.stat()
    return _checksum_of_version(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@cache
def _checksum_of_version(path: Path, version: tuple[int, ...]) -> str:
    """Reads each `version` of a file once. One of 1.5 GB holds both of SigLIP's towers."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
