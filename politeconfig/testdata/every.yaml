# Every setting, each with a value that is not its default.
store_timeout: 400ms
fleet_size: 8
fail_closed: true
default:
  max_in_flight: 16
hosts:
  api.example.com:
    rates: [10/s, 5000/h sliding]
    routes:
      POST /v1/items/{id}:
        - 1/s burst 5
      GET /search: []
    costs:
      GET /search: 100 units
      POST /v1/batch: [5, 2000 tokens]
    safe_retry: POST /search
    min_backoff: 10ms
    max_backoff: 2s
    max_wait: 200ms
    partition: header:Authorization
    total_rates: [100/s]
    group: example
    max_in_flight: 4
    max_queue: 2000
    max_pause: 65m
    learning: headers
    spread: 0.5
    reserve: 0.2
    scope: host
    outage_after: 12
    retry_budget: 0.25
    max_attempts: 6
    max_faults: 2
    attempt_timeout: 30s
    refusal_statuses: [503, 529]
    bodies: ignored
    keys: trusted
    key_header: X-Request-Id
  "*.example.org":
    rates: [2/s burst 40, 10000 units/day fixed America/Los_Angeles, 5000/month fixed]
