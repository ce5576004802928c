def test_one_step_on_a_new_wave_cuts_the_error(run_example, tmp_path):
    result = run_example("maml", "--steps=600", "--tasks=8", "--learning_rate=0.01")
    before, one_step, ten_steps = (float(x.split()[-1]) for x in result.out.splitlines()[-3:])
    assert ten_steps < one_step < 0.6 * before
    assert (tmp_path / "runs/maml/adaptation.png").read_bytes().startswith(b"\x89PNG")
