"""Finds the card that each of a trial's processes really used."""

from collections.abc import Sequence

from oomedic.errors import InputError
from oomedic_worker.investigation.meters.journals import Entry, Journal
from oomedic_worker.investigation.meters.nvml import Card

# A process, and the entry in which it names a device.
User = tuple[Journal, Entry]


def users_by_card(journals: Sequence[Journal], cards: Sequence[Card]) -> list[list[User]]:
    users: list[list[User]] = [[] for _ in cards]
    for journal in journals:
        for entry in journal.all("device"):
            card = _card_of(entry, cards)
            if card is None:
                raise InputError(
                    "the test ran on a GPU that is not this runner's "
                    f"({', '.join(each.visible_as for each in cards)}), so it cannot be measured. "
                    "A wrapper must pass on CUDA_VISIBLE_DEVICES, or show the test only "
                    "{devices}; a test that picks its own GPUs needs them all in --device"
                )
            users[cards.index(card)].append((journal, entry))
    return users


def _card_of(entry: Entry, cards: Sequence[Card]) -> Card | None:
    """By UUID. Old PyTorch has none, and that of a MIG instance may be its whole card's."""
    if uuid := entry["uuid"]:
        for card in cards:
            if (card.device.uuid or "").endswith(uuid):
                return card
        if not any((card.parent_uuid or "").endswith(uuid) for card in cards):
            return None
    names = entry["visible"].split(",") if entry["visible"] else [c.visible_as for c in cards]
    name = names[entry["device"]].strip() if entry["device"] < len(names) else None
    return next((card for card in cards if name in (card.visible_as, card.device.uuid)), None)
