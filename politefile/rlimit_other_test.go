//go:build !linux && !darwin

package politefile

import "errors"

func limitFileSize(uint64) error { return errors.ErrUnsupported }
