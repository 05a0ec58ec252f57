package tcl

import (
	"cmp"
	"math"
	"strconv"
	"strings"
)

// A Number is an integer of 64 bits or a floating-point number.
type Number struct {
	Int     int64
	Float   float64 // also set for an integer
	IsFloat bool
}

func integer(n int64) Number { return Number{Int: n, Float: float64(n)} }
func float(f float64) Number { return Number{Float: f, IsFloat: true} }

// ParseNumber reads text as Tcl 8 does: 010 is eight, and 08 is no number.
func ParseNumber(text string) (Number, bool) {
	text = strings.Trim(text, spaces)
	digits := strings.TrimLeft(text, "+-")
	if digits == "" || digits[0] != '.' && (digits[0] < '0' || digits[0] > '9') || strings.Contains(text, "_") {
		return Number{}, false
	}
	if n, err := strconv.ParseInt(text, 0, 64); err == nil {
		return integer(n), true
	}
	if digits[0] == '0' && !strings.ContainsAny(text, ".eE") || strings.ContainsAny(text, "xX") {
		return Number{}, false
	}
	f, err := strconv.ParseFloat(text, 64)
	return float(f), err == nil
}

// String writes a number as Tcl does, a float always with a point or exponent.
func (n Number) String() string {
	if !n.IsFloat {
		return strconv.FormatInt(n.Int, 10)
	}
	if size := math.Abs(n.Float); size != 0 && (size < 1e-4 || size >= 1e17) {
		return strings.Replace(strconv.FormatFloat(n.Float, 'e', -1, 64), "e-0", "e-", 1)
	}
	text := strconv.FormatFloat(n.Float, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// Bool reads a number or a word such as yes or off as a truth value.
func Bool(text string) (value, ok bool) {
	if n, ok := ParseNumber(text); ok {
		return n.Float != 0, true
	}
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, true
	case "false", "no", "off":
		return false, true
	}
	return false, false
}

// Compare orders two values as == and < do: as numbers if both are, and
// otherwise as strings.
func Compare(a, b string) int {
	x, ok := ParseNumber(a)
	if !ok {
		return strings.Compare(a, b)
	}
	y, ok := ParseNumber(b)
	if !ok {
		return strings.Compare(a, b)
	}
	return x.compare(y)
}

func (n Number) compare(other Number) int {
	if n.IsFloat || other.IsFloat {
		return cmp.Compare(n.Float, other.Float)
	}
	return cmp.Compare(n.Int, other.Int)
}
