"""Addresses as text. Nothing here is fetched."""

import pickle

import pytest

from tf_records.addresses import Address, without_secrets, without_signatures
from tf_records.errors import InputError, listing


@pytest.mark.parametrize(
    "signed",
    [
        "https://me:SECRET@h.test/a.jpg",
        "HTTPS://h.test/a.jpg#SECRET",
        "https://h.test/a.jpg?X-Amz-Date=1&X-Amz-Signature=SECRET",
        "https://h.test/a.jpg?GoogleAccessId=me&Expires=1&Signature=SECRET",
        "https://h.test/a.jpg?sv=1&se=2&sp=r&sr=b&sig=SECRET",
        "https://h.test/a.jpg?token=SECRET",
    ],
)
def test_an_address_is_the_same_text_under_any_signature(signed):
    address = pickle.loads(pickle.dumps(Address(signed)))
    assert (address, address.signed) == ("https://h.test/a.jpg", signed)


@pytest.mark.parametrize("parameter", ["id", "token", "key"])
def test_a_query_that_may_choose_the_file_tells_addresses_apart_and_is_not_shown(parameter):
    one, again, other = (
        Address(f"https://h.test/photo?{parameter}={value}&sig={signature}")
        for value, signature in [("SECRET", 1), ("SECRET", 2), ("other", 1)]
    )
    assert one == again != other
    assert "SECRET" not in one
    assert without_secrets(one) == one


@pytest.mark.parametrize(
    ("table", "path", "expected"),
    [
        ("https://h.test/a/m.csv?sig=1", "b\\my #1%.jpg", "https://h.test/a/b/my%20%231%25.jpg"),
        ("https://me:pw@h.test/a/m.csv", "../b.jpg?sig=2", "https://me:pw@h.test/b.jpg?sig=2"),
        ("https://h.test/a/m.csv", "//other.test/b.jpg", "https://h.test/other.test/b.jpg"),
        ("s3://bucket/a/m.csv", "../../../my #1?.jpg", "s3://bucket/my #1?.jpg"),
    ],
)
def test_a_path_starts_from_its_tables_address_and_stays_on_its_host(table, path, expected):
    assert Address(table).beside(path).signed == expected


def test_messages_hold_no_secret_and_plain_links_stay():
    cell = "['https://h.test/o'neil.jpg?a=SECRET', 'ftp://me:SECRET@h.test/b|s3://c/d?e=SECRET']"
    assert "SECRET" not in str(InputError(f"Row 1 has {cell}.")) + listing([cell])
    links = "https://h.test/item?id=5 or https://h.test/a.jpg"
    assert without_signatures(links + "?sig=SECRET") == links
