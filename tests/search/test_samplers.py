import math
from pathlib import Path
from statistics import median

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from nlitune.search.history import Observation
from nlitune.search.objects import SearchObjects
from nlitune.search.search import Search
from nlitune.specs.drafting import draft
from nlitune.specs.loading import load_catalog
from nlitune.specs.names import Choices


def sampler(name, space=None):
    Path("nlitune.toml").write_text(f"[spaces.mine]\n{space or ''}")
    choices = Choices(sampler=name, space=space and "mine")
    return Search(draft(load_catalog(), "sick-concat-glove", choices), SearchObjects())


def propose(search, cell, history):
    search.learn(history)
    return search.propose(cell, None)


def test_only_learning_rates_and_hidden_sizes_become_ranges():
    space = """
    learning_rate = [1e-4, 1e-3, 1e-2]
    hidden_size = [10, 160]
    dropout = [0, 0.5]
    layers = { low = 1, high = 5, step = 2 }
    """
    assert sampler("tpe", space).distributions == {
        "learning_rate": FloatDistribution(1e-4, 1e-2, log=True),
        "hidden_size": IntDistribution(10, 160, log=True),
        "dropout": CategoricalDistribution([0.0, 0.5]),
        "layers": IntDistribution(1, 5, step=2),
    }


def test_tpe_goes_where_the_results_were_good_and_random_search_does_not():
    def distance(point):
        return abs(math.log(point["learning_rate"] / 1e-4))

    random, tpe = sampler("random"), sampler("tpe")
    points = [propose(random, cell, []).parameters for cell in range(30)]
    history = [Observation(0, point, "COMPLETE", distance(point), 5) for point in points]
    learnt, blind = (
        median(distance(propose(each, cell, history).parameters) for cell in range(30, 45))
        for each in (tpe, random)
    )
    assert learnt < blind / 2


def test_tpe_steers_away_from_running_trials():
    tpe = sampler("tpe", "x = { low = -1.0, high = 1.0 }")
    valley = [Observation(0, {"x": x / 10}, "COMPLETE", abs(x), 5) for x in range(-10, 11)]
    running = [Observation(0, {"x": x / 50}) for x in range(-5, 6)]
    alone, crowded = (
        [propose(tpe, cell, history) for cell in range(40, 55)]
        for history in (valley, valley + running)
    )
    near, far = (median(abs(each.parameters["x"]) for each in made) for made in (alone, crowded))
    assert far > 2 * near
    assert {proposal.sampled_from for proposal in crowded} == {21}
