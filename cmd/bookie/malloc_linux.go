package main

// This file limits glibc's malloc to one arena, unless MALLOC_ARENA_MAX is set. Pebble allocates its block
// cache with malloc. With glibc's default of an arena for each thread, freed blocks stay in their arenas, and
// a long read leaves three times the cache's size resident.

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
