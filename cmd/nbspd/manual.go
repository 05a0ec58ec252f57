//go:build manual

package main

import "example.com/nbspd/internal/manual"

func init() { manual.Main(command(), "8") }
