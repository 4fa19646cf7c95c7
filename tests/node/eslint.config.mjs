// `make lint` runs ESLint with this, from the top of the repository.
import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default typescript.config(
  js.configs.recommended,
  { languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  {
    files: ["**/*.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: process.cwd() } },
    rules: {
      "@typescript-eslint/no-unused-vars": ["error", { ignoreRestSiblings: true }],
      // An async function with no `await` still turns an exception into a rejection.
      "@typescript-eslint/require-await": "off",
    },
  },
  { rules: { eqeqeq: "error", "no-cond-assign": ["error", "always"], "max-len": ["error", 120] } },
);
