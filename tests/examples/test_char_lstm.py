import re

import pytest


def test_learns_to_continue_a_windows_text_file(run_example, tmp_path):
    line = "ab→añb\n"
    (tmp_path / "text.txt").write_bytes((line * 20).replace("\n", "\r\n").encode("utf-8-sig"))
    options = "--steps=80 --hidden_size=16 --length=14 --sample_length=20 --temperature=0.05"
    result = run_example("char_lstm", "text.txt", "--learning_rate=0.03", *options.split())
    assert "80/80" in result.err
    heading, report, sample = result.out.split("\n", 2)
    assert heading == "140 characters, 5 distinct"
    assert float(re.search(r"step 80: (\S+) bits", report)[1]) < 0.3
    assert line * 2 in sample


def test_another_encoding_gets_a_one_line_error(run_example, tmp_path):
    (tmp_path / "text.txt").write_bytes("señor".encode("cp1252"))
    with pytest.raises(SystemExit, match=r"^error: cannot read text.txt: .*--encoding=cp1252.*$"):
        run_example("char_lstm", "text.txt")
