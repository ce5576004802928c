"""tf.train.MonitoredSession under its earlier address."""

from tensorflow.contrib.learn.python.learn import monitored_session

with monitored_session.MonitoredSession():
    pass
