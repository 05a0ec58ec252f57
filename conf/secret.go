package conf

import (
	"fmt"
	"os"
	"strings"

	"example.com/nbspd/internal/inifile"
)

// ReadSecret returns the credentials in the named file, or else in the named
// environment variable. With neither name, it returns nothing.
func ReadSecret(file, variable string) (Secret, error) {
	var text, place string
	switch {
	case file != "":
		var err error
		if text, err = inifile.ReadFile(file); err != nil {
			return "", fmt.Errorf("credentials: %w", err)
		}
		place = "the file " + file
	case variable != "":
		text, place = os.Getenv(variable), "the environment variable "+variable
	default:
		return "", nil
	}
	if text = strings.TrimSpace(text); text == "" {
		return "", fmt.Errorf("%s holds no credentials; put USER:PASSWORD in it", place)
	}
	return Secret(text), nil
}
