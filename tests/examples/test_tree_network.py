import re


def test_learns_unseen_expressions_and_agrees_with_one_tree_at_a_time(run_example):
    flags = "--modulus=3", "--operators=3", "--steps=300", "--batch_size=32"
    result = run_example("tree_network", *flags)
    assert "300/300" in result.err
    figures = {key: float(value) for key, value in re.findall(r"(.+): (.+)", result.out)}
    assert figures["test accuracy"] > figures["most common answer"] + 0.4
    assert figures["batched against one at a time"] < 1e-4

    shown = re.findall(r"([-+*() \d]+) mod 3 = (\d)", result.out)
    assert len(shown) == 5
    assert all(eval(expression) % 3 == int(answer) for expression, answer in shown)
