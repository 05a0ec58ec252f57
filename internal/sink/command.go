package sink

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A command is a program and its arguments. It is split into words before any
// placeholder is filled, so a product cannot add an argument.
type command []template

var (
	shells         = []string{"sh", "bash", "dash", "ash", "ksh", "zsh", "csh", "tcsh", "fish"}
	shellOperators = []string{"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}
	scriptOption   = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)
)

func parseCommand(text string, groups int) (command, error) {
	words, err := splitWords(text)
	if err != nil {
		return nil, err
	}
	if len(words) == 0 || words[0] == "" {
		return nil, errors.New("name a program to run")
	}
	c := make(command, len(words))
	for i, word := range words {
		if c[i], err = parseTemplate(word, groups); err != nil {
			return nil, err
		}
	}
	if !c[0].isConstant() {
		return nil, errors.New("a product may not choose the program; use placeholders only in its arguments")
	}
	if i := shellScript(words); i >= 0 && !c[i].isConstant() {
		return nil, errors.New(`a shell may not run a product's text; pass it as an argument, as in: sh -c 'cat > "$1"' sh {name}`)
	}
	return c, nil
}

// shellScript returns which word a shell would run as its script, or -1.
func shellScript(words []string) int {
	var shell, script bool
	for i, word := range words {
		if script && !strings.HasPrefix(word, "-") {
			return i
		}
		script = script || shell && scriptOption.MatchString(word)
		shell = shell || slices.Contains(shells, filepath.Base(word))
	}
	return -1
}

// splitWords splits at white space outside single or double quotes.
func splitWords(text string) ([]string, error) {
	var (
		words  []string
		word   strings.Builder
		quote  rune
		quoted bool
	)
	for _, r := range text + " " {
		switch {
		case quote != 0 && r == quote:
			quote = 0
		case quote == 0 && (r == '\'' || r == '"'):
			quote, quoted = r, true
		case quote != 0 || !unicode.IsSpace(r):
			word.WriteRune(r)
		case !quoted && slices.Contains(shellOperators, word.String()):
			return nil, errors.New("no shell reads this command, so " + word.String() + " means nothing; quote it, or use sh -c '...'")
		case quoted || word.Len() > 0:
			words = append(words, word.String())
			word.Reset()
			quoted = false
		}
	}
	if quote != 0 {
		return nil, errors.New("a quote is not closed; add the closing " + string(quote))
	}
	return words, nil
}

func (c command) isConstant() bool {
	return !slices.ContainsFunc(c, func(t template) bool { return !t.isConstant() })
}

func (c command) expand(f *facts) []string {
	words := make([]string, len(c))
	for i, t := range c {
		words[i] = t.expand(f)
	}
	return words
}
