from benchmarks.results import fingerprint


def test_saved_results_outlive_new_comments_but_not_new_code(tmp_path):
    def of(code):
        (tmp_path / "file.py").write_text(code)
        return fingerprint([tmp_path / "file.py"])

    assert of('"""Old."""\nrate = 1') == of('"""New."""\n\nrate = 1  # why')
    assert of("rate = 1") != of("rate = 2")
