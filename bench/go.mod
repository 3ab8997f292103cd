module github.com/polite/polite/bench

go 1.26.0

replace github.com/polite/polite => ../

require (
	github.com/aws/aws-sdk-go-v2 v1.51.1
	github.com/failsafe-go/failsafe-go v0.9.8
	github.com/go-chi/httprate v0.16.1
	github.com/go-redis/redis_rate/v10 v10.0.1
	github.com/hashicorp/go-retryablehttp v0.7.8
	github.com/klauspost/cpuid/v2 v2.4.0
	github.com/redis/go-redis/v9 v9.24.1
	github.com/polite/polite v0.0.0
	github.com/polite/polite/politeredis v0.0.0
	github.com/stretchr/testify v1.12.1
	github.com/throttled/throttled/v2 v2.15.0
	golang.org/x/time v0.16.0
)

require (
	github.com/fxamacker/cbor/v2 v2.10.0 // indirect
	github.com/gofrs/flock v0.13.2 // indirect
	github.com/x448/float16 v0.8.4 // indirect
)

require (
	github.com/aws/smithy-go v1.31.2 // indirect
	github.com/bits-and-blooms/bitset v1.24.4 // indirect
	github.com/cenkalti/backoff/v4 v4.3.0 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/hashicorp/go-cleanhttp v0.5.2 // indirect
	github.com/hashicorp/golang-lru v0.5.4 // indirect
	github.com/influxdata/tdigest v0.0.1 // indirect
	github.com/polite/polite/politefile v0.0.0
	github.com/vektah/gqlparser/v2 v2.5.67 // indirect
	github.com/zeebo/xxh3 v1.1.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace github.com/polite/polite/politeredis => ../politeredis

replace github.com/polite/polite/politefile => ../politefile
