package sink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/wait"
)

const (
	defaultTimeout = time.Minute
	maxConcurrency = 256
)

// unavailable are the exit statuses that blame the destination and not the
// product: EX_TEMPFAIL, and a shell's for a program that it cannot run.
var unavailable = []int{75, 126, 127}

// An execAction is `exec = COMMAND`.
type execAction struct {
	action      *Action
	command     command
	format      format
	timeout     time.Duration
	concurrency int
}

func parseExec(s *section) destination {
	s.action.events = s.choice("events", "whole", "all") == "all"
	return execAction{
		action:      s.action,
		command:     s.command("exec"),
		format:      s.format(),
		timeout:     s.duration("timeout", defaultTimeout),
		concurrency: s.integer("concurrency", 1, maxConcurrency),
	}
}

func (a execAction) describe(f *facts) string { return quoteWords(a.command.expand(f)) }

func quoteWords(words []string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\"'") {
			quoted[i] = strconv.Quote(word)
		}
	}
	return strings.Join(quoted, " ")
}

func (a execAction) open(e env) (consumer, error) {
	return &execWorker{execAction: a, env: e, jobs: make(chan job)}, nil
}

// An execWorker runs a program once for each product, several at a time.
type execWorker struct {
	execAction
	env  env
	jobs chan job

	mu      sync.Mutex
	pending []feed.Position // in order
}

type job struct {
	*parcel
	words, env []string
}

func (w *execWorker) deliver(ctx context.Context, products []feed.Product) (int, error) {
	p := &products[0]
	data, err := w.format.copyOf(p, w.env.maxProductSize)
	if err != nil {
		return 0, err
	}
	// The environment has the key as it is, where an argument has it made harmless.
	env := []string{"NBSP_KEY=" + strings.ReplaceAll(p.Key, "\x00", "_")}
	w.mu.Lock()
	w.pending = append(w.pending, p.Position)
	w.mu.Unlock()
	select {
	case w.jobs <- job{newParcel(p, data), w.command.expand(w.action.facts(p)), env}:
		return 1, nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (w *execWorker) work(ctx context.Context) error {
	late, cancel := wait.WithGrace(ctx, grace)
	defer cancel()
	var runners sync.WaitGroup
	for range w.concurrency {
		runners.Go(func() {
			for {
				select {
				case j := <-w.jobs:
					w.complete(ctx, late, j)
				case <-ctx.Done():
					return
				}
			}
		})
	}
	runners.Wait()
	return nil
}

// complete runs a job until it succeeds or is set aside, or ctx ends. A run
// that has begun may take until late ends.
func (w *execWorker) complete(ctx, late context.Context, j job) {
	h := w.env.health
	for t := (tries{}); ; {
		if ctx.Err() != nil {
			return
		}
		err := w.runOnce(late, j)
		if err == nil {
			h.done.Add(1)
			h.succeeded()
			break
		}
		if h.failed(ctx, &t, j.parcel, err) {
			break
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending = slices.DeleteFunc(w.pending, func(p feed.Position) bool { return p == j.position })
}

func (w *execWorker) runOnce(ctx context.Context, j job) error {
	ctx, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()
	c, err := startChild(w.env.log, j.words, j.env, bytes.NewReader(j.data))
	if err != nil {
		return err
	}
	select {
	case <-c.exited:
	case <-ctx.Done():
		if c.kill(); c.err != nil {
			return refuse(fmt.Errorf("%s was killed after %v; raise the action's timeout if it needs longer", j.words[0], w.timeout))
		}
	}
	if c.err == nil {
		return nil
	}
	err = fmt.Errorf("%s: %w", j.words[0], c.err)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && slices.Contains(unavailable, exit.ExitCode()) {
		return err
	}
	return refuse(err)
}

func (w *execWorker) unfinished() feed.Position {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.pending) == 0 {
		return feed.Position{}
	}
	return w.pending[0]
}

func (w *execWorker) judges() {}

func (w *execWorker) close() {}
