"""Reads a test's id as a person pastes it: from pytest, a CI log or a waiver."""

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.knobs import locate_test
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree


def read_test(tree: Tree, config: Config, text: str) -> NodeId:
    try:
        test = NodeId.parse(text)
        locate_test(tree, config, test)
    except InputError:
        from oomedic.waivers import runnable_id

        if found := runnable_id(tree, config, text):
            return found
        raise
    return test
