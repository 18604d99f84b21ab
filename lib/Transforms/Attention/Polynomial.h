// The algebra of a softmax and its gradient, in four symbols:
//
//   E = exp(scores)        Z = the sum of E over the keys
//   G = d_out v^T          D = the sum of E G / Z over the keys
//
// The weights are E / Z, and the gradient of the scores is E (G - D) / Z. Every
// way to compute those comes to the same polynomials, and nothing else does.

#ifndef WEFT_TRANSFORMS_ATTENTION_POLYNOMIAL_H
#define WEFT_TRANSFORMS_ATTENTION_POLYNOMIAL_H

#include <array>
#include <cstdint>
#include <map>
#include <optional>

namespace weft::ir::spelled {

/// Powers may be negative. By default it is zero.
class Polynomial {
public:
  enum Symbol : uint8_t { E, Z, G, D };

  static Polynomial constant(double value);
  static Polynomial of(Symbol symbol, int power = 1);
  static Polynomial weights() { return of(E) * of(Z, -1); }
  static Polynomial scoreGradient() { return weights() * (of(G) - of(D)); }

  Polynomial operator+(const Polynomial &other) const;
  Polynomial operator-(const Polynomial &other) const {
    return *this + other * constant(-1);
  }
  Polynomial operator*(const Polynomial &other) const;
  /// Only a single term has one.
  std::optional<Polynomial> reciprocal() const;
  std::optional<Polynomial> sumOverKeys() const;

  bool isZero() const { return terms.empty(); }
  /// Whether it has few and low enough terms to be worth following.
  bool isSmall() const;
  /// The c, other than 0, for which this is c times `other`.
  std::optional<double> factorOver(const Polynomial &other) const;

private:
  using Powers = std::array<int, 4>;
  void add(const Powers &powers, double coefficient);

  std::map<Powers, double> terms;
};

} // namespace weft::ir::spelled

#endif // WEFT_TRANSFORMS_ATTENTION_POLYNOMIAL_H
