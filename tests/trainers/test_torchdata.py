from torchdata.stateful_dataloader import StatefulDataLoader

import feedrate
from feedrate.agent.loaders import pipeline
from feedrate.diagnosis.record_check import Same
from tests.trainers import stacks


def test_workers_keep_the_records_although_its_sampler_has_a_generator():
    loader = StatefulDataLoader(range(4000), batch_size=4, shuffle=True)
    assert stacks.judged(loader, num_workers=2) == Same(
        "identical", "the first 16 records of two epochs"
    )


def test_no_fix_would_void_its_checkpoints():
    loader = StatefulDataLoader(range(8), num_workers=1)
    assert {"num_workers", "in_order"} & {e.setting for e in pipeline.tunables(loader)} == {
        "num_workers"
    }


def test_a_copy_of_one_that_has_given_its_state_has_checkpoints_of_its_own():
    loader = StatefulDataLoader(range(8), batch_size=4)
    loader.state_dict()
    changed = feedrate.configure(loader, {"batch_size": 2})
    next(iter(changed))
    changed.load_state_dict(changed.state_dict())
    assert [each.tolist() for each in changed] == [[2, 3], [4, 5], [6, 7]]
    assert len(list(loader)) == 2
