package node

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// A part runs until its context ends.
type part func(context.Context) error

// runStages runs all parts until ctx ends or one fails, and then stops each
// stage once the one before has stopped.
func runStages(ctx context.Context, stages ...[]part) error {
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	errs := make(chan error, len(slices.Concat(stages...)))
	var stops []func()
	for _, stage := range stages {
		stageCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		var running sync.WaitGroup
		for _, run := range stage {
			running.Go(func() {
				if err := run(stageCtx); err != nil && !errors.Is(err, context.Canceled) {
					errs <- err
					fail()
				}
			})
		}
		stops = append(stops, func() { cancel(); running.Wait() })
	}
	<-ctx.Done()
	for _, stop := range stops {
		stop()
	}
	close(errs)
	return <-errs
}
