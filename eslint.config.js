import js from "@eslint/js";

const asMarkup = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  js.configs.recommended,
  {
    rules: {
      "no-undef": "off", // tsc checks that, and knows the browser's names
      eqeqeq: "error",
      "prefer-const": ["error", { destructuring: "all" }],
      "no-var": "error",
      "max-len": ["error", 120],
      "no-restricted-properties": ["error", ...asMarkup.map((property) => ({ property, message: "Names stay text." }))],
    },
  },
];
