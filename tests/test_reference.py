"""The reference page is current, and no operator is missing from it or from the table."""

import tflo
from tests import reference


def test_the_page_is_what_the_table_makes():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.text(), "Run make format."


def test_every_public_method_has_a_row():
    text, owners = reference.text(), {**reference.OWNERS, "window": tflo.ClosingWindow}
    calls = [f"`{p}.{name}(" for p, owner in owners.items() for name in reference.public(owner)]
    assert [call for call in calls if call not in text] == ["`x.sma("]  # another name for mean
