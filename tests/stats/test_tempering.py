import torch
from torch.nn import functional

from everlearn._stats.tempering import Tempering


def calibrated(count=2000, classes=30):
    """Logits of very different spreads, and answers that are drawn from them."""
    draws = torch.Generator().manual_seed(0)
    spreads = 0.5 + 3 * torch.rand(count, 1, generator=draws)
    logits = spreads * torch.randn(count, classes, generator=draws)
    return logits, logits.softmax(1).multinomial(1, generator=draws).flatten()


def exaggerated(logits):
    return logits * logits.std(1, keepdim=True) / 2


def test_logits_that_exaggerate_clear_answers_are_mended_and_keep_their_order():
    truth, answers = calibrated()
    logits = functional.pad(exaggerated(truth), (0, 2), value=-torch.inf)
    tempered = Tempering.fit(logits, answers, classes=30).applied_to(logits)

    best, before, after = (functional.cross_entropy(x, answers) for x in (truth, logits, tempered))
    assert after - best < (before - best) / 4
    assert torch.equal(tempered.argsort(stable=True), logits.argsort(stable=True))


def test_calibrated_logits_are_left_alone():
    assert Tempering.fit(*calibrated(), classes=30) is None


def test_rows_from_a_time_of_few_classes_are_passed_over():
    truth, answers = calibrated()
    logits = exaggerated(truth)
    early = functional.pad(logits[:50, :3], (0, 27), value=-torch.inf)
    both = Tempering.fit(torch.cat([early, logits]), torch.cat([answers[:50] % 3, answers]), 30)
    assert both is not None
    assert both == Tempering.fit(logits, answers, classes=30)


def test_a_few_rows_or_one_class_are_too_little_to_go_by():
    logits, answers = calibrated(count=20)
    assert Tempering.fit(exaggerated(logits), answers, classes=30) is None
    assert Tempering.fit(logits[:0], answers[:0], classes=30) is None
    assert Tempering.fit(logits[:, :1], 0 * answers, classes=1) is None
