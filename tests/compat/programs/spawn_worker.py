import multiprocessing


def work():
    import sonnet as snt
    import tensorflow as tf

    snt.Linear(3)(tf.placeholder(tf.float32, [1, 2]))


if __name__ == "__main__":
    p = multiprocessing.get_context("spawn").Process(target=work)
    p.start()
    p.join()
    assert p.exitcode == 0
