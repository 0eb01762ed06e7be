pluginManagement { repositories { google(); mavenCentral(); gradlePluginPortal() } }
dependencyResolutionManagement {
    repositories {
        // What `make aar` writes. QNN, which it depends on, comes from the other two.
        exclusiveContent {
            forRepository { maven(file("../../build-android/maven")) }
            filter { includeGroup("hexcast") }
        }
        google()
        mavenCentral()
    }
}
rootProject.name = "hexcast-chat"
