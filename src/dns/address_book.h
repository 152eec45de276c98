/* The addresses of one name: which are current, and the order to dial them in. */
#pragma once

#include "dns/client.h"

struct known_address {
    union address address;
    unsigned misses; /* answers in a row that left it out */
};

/* Zeroed is empty. */
struct address_book {
    struct known_address *entries;
    size_t count, current;
    unsigned turn;
};

/* Takes in an answer. An address is dropped once `patience` in a row have left it out. */
void address_book_update(struct address_book *, const union address *, size_t count,
                         unsigned patience);
struct known_address *address_book_find(const struct address_book *, const union address *);
void address_book_dial_order(struct address_book *, struct address_list *);
void address_book_clear(struct address_book *);
