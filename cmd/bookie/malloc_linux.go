package main

// Pebble's cache takes its blocks from the C library. With an arena for each thread, as
// glibc would have it, a long read leaves three times the cache's size resident.

/*
#include <malloc.h>
#include <stdlib.h>

__attribute__((constructor)) static void use_one_arena(void) {
#ifdef M_ARENA_MAX
	if (!getenv("MALLOC_ARENA_MAX")) {
		mallopt(M_ARENA_MAX, 1);
	}
#endif
}
*/
import "C"
