//go:build !linux

package conf

// writers cannot tell here that a file is still open, so only settleTime
// guards against reading half of one.
type writers struct{}

func newWriters() *writers { return nil }

func (*writers) close()                      {}
func (*writers) add(string)                  {}
func (*writers) unfinished() map[string]bool { return nil }
