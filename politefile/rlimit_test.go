//go:build linux || darwin

package politefile

import "syscall"

func limitFileSize(size uint64) error {
	return syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: size})
}
