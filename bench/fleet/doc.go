// Package fleet measures politeredis beside go-redis/redis_rate, with real
// processes and a real Redis. Its tests need the build tag slow.
package fleet
