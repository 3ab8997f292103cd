# The proxy has one upstream, so the default is the only policy it needs.
default:
  rates: 5/s
  # Each credential has the rate to itself.
  partition: header:Authorization
  # Past either of these, a call is not sent and its caller gets a 429.
  max_queue: 100
  max_pause: 30s
