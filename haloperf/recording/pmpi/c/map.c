/* A hash map from two words to one, with linear probing. An entry whose value is 0 is free. */
#include "recorder.h"

#include <stdlib.h>

uint64_t mixed(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9E3779B97F4A7C15u;
    return hash ^ (hash >> 32);
}

uint64_t hash_of_text(uint64_t hash, const char *text) {
    while (*text) hash = mixed(hash, (unsigned char)*text++);
    return hash;
}

static size_t home_of(const struct map *map, word first, word second) {
    return mixed(mixed(1, first), second) & (map->capacity - 1);
}

/* Return the entry with this key, or the free one that it would get. */
static struct map_entry *entry_for(const struct map *map, word first, word second) {
    for (size_t index = home_of(map, first, second);; index = (index + 1) & (map->capacity - 1)) {
        struct map_entry *entry = &map->entries[index];
        if (!entry->value || (entry->first == first && entry->second == second)) return entry;
    }
}

word *map_find(const struct map *map, word first, word second) {
    if (!map->count) return NULL;
    struct map_entry *entry = entry_for(map, first, second);
    return entry->value ? &entry->value : NULL;
}

word map_get(const struct map *map, word first, word second) {
    return map->count ? entry_for(map, first, second)->value : 0;
}

static bool grow(struct map *map) {
    struct map larger = {.capacity = map->capacity ? 2 * map->capacity : 64, .count = map->count};
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries) return false;
    for (size_t index = 0; index < map->capacity; index++) {
        struct map_entry entry = map->entries[index];
        if (entry.value) *entry_for(&larger, entry.first, entry.second) = entry;
    }
    free(map->entries);
    *map = larger;
    return true;
}

bool map_put(struct map *map, word first, word second, word value) {
    if (2 * map->count >= map->capacity && !grow(map)) return false;
    struct map_entry *entry = entry_for(map, first, second);
    if (!entry->value) map->count++;
    *entry = (struct map_entry){first, second, value};
    return true;
}

void map_remove(struct map *map, word first, word second) {
    if (!map->count) return;
    size_t mask = map->capacity - 1, hole = entry_for(map, first, second) - map->entries;
    if (!map->entries[hole].value) return;
    /* Later entries move up unless that would put them before their home, so that no search stops at the hole. */
    for (size_t index = (hole + 1) & mask; map->entries[index].value; index = (index + 1) & mask) {
        size_t home = home_of(map, map->entries[index].first, map->entries[index].second);
        if (((index - home) & mask) >= ((index - hole) & mask)) {
            map->entries[hole] = map->entries[index];
            hole = index;
        }
    }
    map->entries[hole].value = 0;
    map->count--;
}

void map_clear(struct map *map) {
    free(map->entries);
    *map = (struct map){0};
}
