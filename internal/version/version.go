// Package version names the release that a program was built from.
package version

import (
	"cmp"
	"runtime/debug"
)

// release is set by the linker when packages are built.
var release string

// String returns the release, or else what Go knows of the build.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(release, info.Main.Version, "unknown")
	}
	return cmp.Or(release, "unknown")
}
