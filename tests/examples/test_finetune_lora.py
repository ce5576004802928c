def test_adapts_to_new_digits_and_merges(run_example):
    result = run_example("finetune_lora", "--steps=100")
    figures = [line for line in result.out.splitlines() if line.startswith(("acc", "largest"))]
    before, after, base, merged, change = (float(line.split()[-1]) for line in figures)
    assert base > 0.95
    assert before < 0.6
    assert merged == after > 0.9
    assert change < 1e-3
