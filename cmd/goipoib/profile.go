package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
)

// withProfiles profiles work, and leaves cpu.pprof, mutex.pprof and block.pprof in dir.
func withProfiles(dir string, work func() error) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	var cpu, mutex, block bytes.Buffer
	if err := pprof.StartCPUProfile(&cpu); err != nil {
		return err
	}
	runtime.SetMutexProfileFraction(1)
	runtime.SetBlockProfileRate(1)
	err := work()
	pprof.StopCPUProfile()
	return errors.Join(err,
		pprof.Lookup("mutex").WriteTo(&mutex, 0),
		pprof.Lookup("block").WriteTo(&block, 0),
		os.WriteFile(filepath.Join(dir, "cpu.pprof"), cpu.Bytes(), 0o644),
		os.WriteFile(filepath.Join(dir, "mutex.pprof"), mutex.Bytes(), 0o644),
		os.WriteFile(filepath.Join(dir, "block.pprof"), block.Bytes(), 0o644),
	)
}
