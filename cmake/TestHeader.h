// Precompiled for the unit tests.

#include "PlainHeader.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <random>
