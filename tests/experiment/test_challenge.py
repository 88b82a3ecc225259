from dataclasses import replace

import numpy as np
import pytest
import torch
from federations import Blobs, prepared

from fedpriv import UserError
from fedpriv.attacks.membership.base import Verdict
from fedpriv.data import Records
from fedpriv.experiment.games.challenge import ceiling_for, draw_challenge, draw_users, judge
from fedpriv.experiment.running.training import train
from fedpriv.privacy.events import Spend
from fedpriv.rng import Key

KEY, EVERYONE = Key.from_seed(3), range(12)


def held(stage):
    return [set(stage.holdings.rows_of(client)) for client in EVERYONE]


def test_exactly_the_non_members_leave_their_clients():
    stage = prepared().stage
    drawn = draw_challenge(stage, 20, [2, 5, 11], KEY, "k")
    assert set(drawn.owner) <= {2, 5, 11}
    assert all(row in held(stage)[owner] for row, owner in zip(drawn.rows, drawn.owner, strict=True))
    assert held(drawn.stage) == [rows - set(drawn.rows[~drawn.member]) for rows in held(stage)]
    assert torch.equal(drawn.targets.x, stage.train.x[drawn.rows])
    assert drawn.stage.plan.work.sizes.sum() == 120
    assert not set(draw_challenge(drawn.stage, 100, EVERYONE, KEY, "k").rows) & set(drawn.rows)


@pytest.mark.parametrize("settled", [False, True])
def test_a_targets_place_says_nothing(settled):
    stage = replace(prepared().stage, settled=settled)
    member = np.array([draw_challenge(stage, 20, EVERYONE, KEY.child("try", n), "k").member for n in range(300)])
    assert np.abs(member.mean(0) - 0.5).max() < 0.11


def test_a_record_with_a_twin_is_no_target():
    stage = prepared().stage
    x = stage.train.x.clone()
    x[1:60] = x[0]
    drawn = draw_challenge(replace(stage, train=Records(x, stage.train.y)), None, EVERYONE, KEY, "k")
    assert sorted(drawn.rows) == list(range(60, 120))


def test_a_finished_run_gets_non_members_that_the_attacker_lacks():
    stage = replace(prepared().stage, settled=True)
    drawn = draw_challenge(stage, 40, EVERYONE, KEY, "k")

    def among(x):
        return (drawn.targets.x[:, None] == x).all(2).any(1).numpy()

    assert held(drawn.stage) == held(stage)
    assert (among(stage.train.x) == drawn.member).all()
    assert (among(stage.auxiliary().x) == ~drawn.member).all()
    assert not among(drawn.stage.prior().x).any()
    assert torch.equal(drawn.targets.x[drawn.member], stage.train.x[drawn.rows[drawn.member]])
    assert torch.equal(drawn.targets.y[drawn.member], stage.train.y[drawn.rows[drawn.member]])


def test_a_user_that_is_no_member_holds_nothing():
    stage = prepared().stage
    drawn = draw_users(stage, 10, EVERYONE, KEY, "k")
    assert len(drawn.targets) == 10
    assert set(np.flatnonzero(drawn.stage.holdings.sizes == 0)) == set(drawn.owner[~drawn.member])
    assert torch.equal(drawn.targets.x[drawn.targets.user == 3], stage.train.x[stage.holdings.rows_of(drawn.owner[3])])


@pytest.mark.parametrize(
    ("count", "clients", "settled", "fpr", "message"),
    [
        (121, EVERYONE, False, None, "too many.*between 10 and 120"),
        (5, EVERYONE, False, None, "too few"),
        (None, [], False, None, "at least 10 targets"),
        (120, EVERYONE, True, None, "60 held-out records"),
        (None, EVERYONE, False, 0.01, "368 non-members"),
    ],
)
def test_what_the_records_cannot_answer_is_refused(count, clients, settled, fpr, message):
    with pytest.raises(UserError, match=f"^some.key: .*{message}"):
        draw_challenge(replace(prepared().stage, settled=settled), count, clients, KEY, "some.key", fpr)


def test_an_fpr_that_is_asked_for_is_scored():
    setup = prepared(data=Blobs(records=400))
    drawn = draw_challenge(setup.stage, None, EVERYONE, KEY, "k", fpr=0.05)
    truth = torch.from_numpy(drawn.member)
    finding = judge(drawn, Verdict(truth.float(), truth), train(setup, lambda line: None)[0], "public")
    assert finding.metrics["tpr_at_5pct_fpr"] == finding.metrics["accuracy"] == 1
    assert "auc_ceiling" not in finding.metrics


@pytest.mark.parametrize("placement", ["local", "central", "distributed"])
@pytest.mark.parametrize("unit", ["user", "instance"])
def test_a_ceiling_has_its_partys_epsilon_for_the_change_being_tested(placement, unit):
    setup = prepared(privacy={"name": placement, "unit": unit, "noise_multiplier": 4})
    outcome, claim = train(setup, lambda line: None)[0], setup.stage.plan.claim
    records, users = (draw(setup.stage, 10, EVERYONE, KEY, "k") for draw in (draw_challenge, draw_users))
    afterwards = draw_challenge(replace(setup.stage, settled=True), 10, EVERYONE, KEY, "k")
    for party in ("server", "clients", "public"):
        found = [ceiling_for(each, outcome, party) for each in (records, users, afterwards)]
        if (placement, party) == ("central", "server"):
            assert found == [None] * 3
            continue
        stated = getattr(outcome.guarantee.against, party)
        swap = getattr(claim, party).epsilon(Spend(1.0, 3), claim.delta, True)
        expected = [swap, stated, swap] if unit == "user" else [stated, None, swap]
        assert [each and each.epsilon for each in found] == expected
        assert swap > stated or (placement, unit) == ("local", "user")
