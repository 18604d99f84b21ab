#include "Polynomial.h"

#include <algorithm>
#include <cmath>

namespace weft::ir::spelled {

/// The coefficients are doubles, whose last bits depend on the order of their
/// factors.
static bool isNear(double a, double b) {
  return std::abs(a - b) <= 1e-12 * std::abs(b);
}

void Polynomial::add(const Powers &powers, double coefficient) {
  if (double &sum = terms[powers]; isNear(sum, -coefficient))
    terms.erase(powers);
  else
    sum += coefficient;
}

Polynomial Polynomial::constant(double value) {
  Polynomial result;
  result.add({}, value);
  return result;
}

Polynomial Polynomial::of(Symbol symbol, int power) {
  Powers powers = {};
  powers[symbol] = power;
  Polynomial result;
  result.add(powers, 1);
  return result;
}

Polynomial Polynomial::operator+(const Polynomial &other) const {
  Polynomial sum = *this;
  for (const auto &[powers, coefficient] : other.terms)
    sum.add(powers, coefficient);
  return sum;
}

Polynomial Polynomial::operator*(const Polynomial &other) const {
  Polynomial product;
  for (const auto &[left, a] : terms)
    for (const auto &[right, b] : other.terms) {
      Powers powers;
      std::ranges::transform(left, right, powers.begin(), std::plus());
      product.add(powers, a * b);
    }
  return product;
}

std::optional<Polynomial> Polynomial::reciprocal() const {
  if (terms.size() != 1)
    return std::nullopt;
  Powers powers;
  std::ranges::transform(terms.begin()->first, powers.begin(), std::negate());
  Polynomial result;
  result.add(powers, 1 / terms.begin()->second);
  return result;
}

/// Z and D are the same for all keys. E sums to Z, and E G to Z D.
std::optional<Polynomial> Polynomial::sumOverKeys() const {
  Polynomial sum;
  for (const auto &[powers, coefficient] : terms) {
    if (powers[E] != 1 || (powers[G] != 0 && powers[G] != 1))
      return std::nullopt;
    sum.add({0, powers[Z] + 1, 0, powers[D] + powers[G]}, coefficient);
  }
  return sum;
}

bool Polynomial::isSmall() const {
  constexpr int Most = 8;
  return terms.size() <= Most && std::ranges::all_of(terms, [](auto term) {
           return std::isfinite(term.second) &&
                  std::ranges::max(term.first) <= Most &&
                  std::ranges::min(term.first) >= -Most;
         });
}

std::optional<double> Polynomial::factorOver(const Polynomial &other) const {
  if (isZero() || other.isZero())
    return std::nullopt;
  double factor = terms.begin()->second / other.terms.begin()->second;
  return (*this - other * constant(factor)).isZero() ? std::optional(factor)
                                                     : std::nullopt;
}

} // namespace weft::ir::spelled
