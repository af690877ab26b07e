"""Heads saved in format 1 keep their answers.

`heads_format_1.safetensors` holds, for each method, the state of a small fit and its logits on
`queries`, with its settings as metadata. Add a new method's entries, and never rewrite old ones.
"""

import json
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file
from torch.testing import assert_close

from clap_nb import list_methods, make_adapter

FILE = Path(__file__).with_name("heads_format_1.safetensors")


@pytest.mark.parametrize("name", list_methods())
def test_a_stored_head_gives_its_stored_logits(name):
    with safe_open(FILE, "pt") as file:
        settings = json.loads(file.metadata()[name])
    stored = load_file(FILE)
    state = {
        key.split("/")[1]: value for key, value in stored.items() if key.startswith(f"{name}/")
    }
    head = make_adapter(name, **settings).load_state(state)
    assert_close(head.logits(stored["queries"]), stored[name], atol=1e-3, rtol=0)
    assert (head.held_out() is not None) == (name == "auto")
