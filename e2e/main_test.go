// Package e2e tests the real programs, over real sockets, through internal/rig.
package e2e

import (
	"testing"

	"example.com/nbspd/internal/rig"
)

func TestMain(m *testing.M) {
	defer rig.RemovePrograms()
	m.Run()
}
