from matplotlib import image


def test_fits_the_data_and_is_less_sure_away_from_it(run_example, tmp_path):
    result = run_example("bayes_regression", "--steps=600", "--output=out")
    assert "600/600" in result.err
    report = dict(line.split(": ") for line in result.out.splitlines())
    assert float(report["error near the data"]) < 0.1
    assert float(report["uncertainty far from it"]) > 2 * float(report["uncertainty near the data"])
    assert image.imread(tmp_path / report["plot"]).std() > 0.05
