//go:build !linux

package daemon

func askForShortSlices() {}
